"""Starts TensorBoard on a free local port and prints the address of the LR Curve tab."""

import contextlib
import sys
import threading

from tensorboard import program

if __name__ == "__main__":
    tensorboard = program.TensorBoard()
    tensorboard.configure(["tensorboard", "--logdir", sys.argv[1]])
    print(f"\nOpen {tensorboard.launch()}#lr_curve   (Ctrl-C stops it)", flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        threading.Event().wait()
