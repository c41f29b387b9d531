"""Drive a cluster of workers from one program.

with dref.local(workers=2) as s:
    x = s.put(array, shard=0)
    print(s.allreduce(s.call("sum", x)).get())
"""

from ._builtin import Builtin
from ._dref import Function, Register, __version__
from ._error import Error
from ._future import Future
from ._program import Program, Run
from ._session import Session, connect, local
from ._task import Task
from ._tools import BuiltinTask
from ._tuning import Findings

__all__ = [
    "Builtin",
    "BuiltinTask",
    "Error",
    "Findings",
    "Function",
    "Future",
    "Program",
    "Register",
    "Run",
    "Session",
    "Task",
    "__version__",
    "connect",
    "local",
]
