from cyxla.executable import Executable

MOST_ARGUMENTS: dict[str, int]

class Trampoline:
    def __init__(self, executable: Executable, convention: str) -> None: ...
    @property
    def address(self) -> int: ...
    @property
    def failure(self) -> str | None: ...
