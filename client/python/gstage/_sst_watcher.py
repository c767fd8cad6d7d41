"""A program that ends its parent if SST finds that the writer is of another version.

SST then prints a message, and waits for ever where no thread or handler of Python's can run. So the
parent's standard error comes here while it connects, and goes back to it afterwards. The arguments
are the parent's id, and the message for the user.
"""

import os
import signal
import sys

if __name__ == "__main__":
    printed = bytearray()
    for line in sys.stdin.buffer:
        if b"version mismatch" in line:
            print(sys.argv[2], file=sys.stderr, flush=True)
            os.kill(int(sys.argv[1]), signal.SIGTERM)
            break
        printed += line
    else:
        sys.stdout.buffer.write(printed)
