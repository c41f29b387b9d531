"""The one exception that dref raises for its own failures."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._tuning import Findings


class Error(Exception):
    """A failure and its cause. One that never reached the cluster has only a code and a message."""

    __module__ = "dref"

    findings: "Findings | None" = None
    """The candidates of the search that it ended."""

    def __init__(
        self,
        code: str,
        message: str,
        worker: int | None = None,
        worker_name: str | None = None,
        root: int | None = None,
        sequence: int | None = None,
        depth: int = 0,
        command: str | None = None,
        source: str | None = None,
        iteration: int | None = None,
        step: int | None = None,
    ) -> None:
        super().__init__(code, message)
        self.code = code
        """What went wrong, such as "out_of_memory"."""
        self.message = message
        self.worker = worker
        """The rank that failed."""
        self.worker_name = worker_name
        self.root = root
        """The id of the first failure, which all that it spoiled share. Earlier is smaller."""
        self.sequence = sequence
        """The failed command's place in the global order."""
        self.depth = depth
        """The commands skipped between the first failure and this register."""
        self.command = command
        """The command that failed, such as "call matmul"."""
        self.source = source
        """The "file:line" that sent that command."""
        self.iteration = iteration
        """If the command was a step of a program: of which iteration, from 0."""
        self.step = step
        """And which step, from 0."""

    def __str__(self) -> str:
        story = []
        if self.command:
            story.append(f"in {self.command}")
        if self.worker is not None and not self.message.endswith(f"on worker {self.worker}"):
            story.append(f"on worker {self.worker}")
        if self.source:
            story.append(f"from {self.source}")
        if self.depth:
            story.append(f"{self.depth} command{'s' if self.depth > 1 else ''} upstream")
        return f"{self.code}: {self.message}" + (f" ({', '.join(story)})" if story else "")
