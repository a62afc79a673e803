"""What the baseline covers, and so what ulpfuzz is measured on."""

OPS = ("conv2d", "batch_norm", "avg_pool2d", "matmul", "sum", "softmax")
DTYPES = ("float32", "float16", "bfloat16")
EAGER = ("aten", "mkldnn", "onnxruntime")
LARGEST = 8192
