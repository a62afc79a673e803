"""Any function of PyTorch: its samples from OpInfo, and the reference of a snippet.

This runs in workers that run no backend's kernels. Only `opinfo.py` needs OpInfo.
"""
