"""Becomes one of the wheel's programs. It is outside the package so as not to load NumPy."""

import os
import signal
import sys


def become(name):
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "gstage", "bin", name), [name, *sys.argv[1:]])


def gstage():
    become("gstage")


def gstaged():
    become("gstaged")
