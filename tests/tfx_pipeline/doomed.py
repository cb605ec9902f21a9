"""`python -m tests.tfx_pipeline.doomed FUNCTION COUNT ARGUMENTS` is `drem ARGUMENTS`, but is killed outright
when FUNCTION, such as `os:rename`, returns for the COUNTth time."""

import itertools
import os
import pkgutil
import signal
import sys

import tfx_pipeline  # noqa: F401
from drem_tf.cli.main import main

if __name__ == "__main__":
    target, count, *arguments = sys.argv[1:]
    function, calls = pkgutil.resolve_name(target), itertools.count(1)

    def fatal(*args, **options):
        result = function(*args, **options)
        if next(calls) == int(count):
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    module, name = target.split(":")
    setattr(sys.modules[module], name, fatal)
    sys.exit(main(arguments))
