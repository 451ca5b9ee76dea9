"""The hooks that `tb-lr record` puts into a script's processes. Nothing else imports them.

They are loaded before the script's first line, which may still set `OMP_NUM_THREADS` and the like.
So NumPy, the frameworks and the Recorder are imported only once a training begins.
"""
