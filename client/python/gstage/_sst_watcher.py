"""A program that ends its parent if SST says that it cannot connect.

SST then prints a message, and waits for ever where no thread or handler of Python's can run. So the
parent's standard error comes here while it connects, and goes back to it afterwards. The arguments
are the parent's id, and then pairs of a part of such a message and the advice for the user.
"""

import contextlib
import os
import signal
import sys


def main() -> None:
    advice = dict(zip(sys.argv[2::2], sys.argv[3::2], strict=True))
    printed = bytearray()
    for line in sys.stdin.buffer:
        for symptom, text in advice.items():
            if symptom.encode() in line:
                print(text, file=sys.stderr, flush=True)
                with contextlib.suppress(ProcessLookupError):  # ADIOS2 may have ended it.
                    os.kill(int(sys.argv[1]), signal.SIGTERM)
                return
        printed += line
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # The parent may have been interrupted.
    sys.stdout.buffer.write(printed)


if __name__ == "__main__":
    main()
