"""Python runs this as it starts, in each process that has this folder on its `PYTHONPATH`.

It adds a line to the file `SAMPLES` every few milliseconds of CPU time: those seconds, and then
each frame as "module:function", from the innermost.
"""

import atexit
import os
import signal
import time
from types import FrameType

_INTERVAL = 0.005
_file = os.open(os.environ["SAMPLES"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
_last = 0.0


def _sample(number: int, frame: FrameType | None) -> None:
    global _last
    now = time.process_time()
    words, _last = [str(now - _last)], now  # A further signal may interrupt this very function.
    while frame:
        code, module = frame.f_code, frame.f_globals.get("__name__")
        if module in ("program", "__main__") and code.co_filename != "<string>":
            module = os.path.basename(code.co_filename).replace(" ", "_")
        words.append(f"{module}:{code.co_name}")
        frame = frame.f_back
    os.write(_file, f"{' '.join(words)}\n".encode())
    _last = time.process_time()


def _start() -> None:
    global _last
    _last = time.process_time()
    signal.signal(signal.SIGPROF, _sample)
    signal.siginterrupt(signal.SIGPROF, False)
    signal.setitimer(signal.ITIMER_PROF, _INTERVAL, _INTERVAL)


_start()
os.register_at_fork(after_in_child=_start)
atexit.register(signal.setitimer, signal.ITIMER_PROF, 0)
