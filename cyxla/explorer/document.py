"""The file behind the editor. It is saved as it was found: its encoding, BOM and line ends."""

import codecs
import collections
import os
import re
import tempfile
from pathlib import Path

from cyxla import snippet
from cyxla.errors import FileError
from cyxla.explorer import diff
from cyxla.storage.files import write_atomically

SCRATCH = '''"""Define `f`, and its example arguments as `args`."""

import jax.numpy as jnp
import numpy as np


def f(x):
    y = jnp.sin(x[:-1]) * x[1:]
    return jnp.sum(y**2)


args = (np.linspace(0.0, 1.0, 6),)
'''
_LINE_END = re.compile(r"\r\n?|\n")


def _contents(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


class Document:
    """`text` is as last read or saved, with plain newlines. Without a `file` it is a scratch."""

    def __init__(self, text: str = SCRATCH, name: str = "scratch.py") -> None:
        self.text, self.name = text, name
        self.file: Path | None = None
        self._data = text.encode()

    @classmethod
    def open(cls, name: str | None) -> "Document":
        """A file, a scratch copy of an example, or with no name a scratch buffer."""
        if name is None:
            return cls()
        path = snippet.locate(name)
        if path != Path(name):
            return cls(snippet.read(path), path.name)
        document = cls("", str(path))
        document.file = path
        document.reload()
        return document

    def reload(self) -> None:
        """Reads the file again."""
        assert self.file is not None
        data = snippet.read_bytes(self.file)
        self.text, self._data = snippet.decode(data, self.file), data

    def would_overwrite(self, path: Path) -> bool:
        """Whether a file is there whose contents this document has not seen."""
        if not os.path.exists(path):  # noqa: PTH110, since Path's raises on a forbidden folder
            return False
        return path != self.file or _contents(path) != self._data

    def _encode(self, text: str) -> bytes:
        ends = _LINE_END.findall(self._data.decode(snippet.encoding_of(self._data)))
        usual = collections.Counter(ends or "\n").most_common(1)[0][0]
        *lines, last = text.split("\n")
        kept = {j: ends[i] for i, j in diff.unchanged(self.text.split("\n")[:-1], lines)}
        whole = "".join(line + kept.get(at, usual) for at, line in enumerate(lines)) + last
        # The coding line may itself have been edited, and Python will read the file by it.
        bom = codecs.BOM_UTF8 if self._data.startswith(codecs.BOM_UTF8) else b""
        return whole.encode(snippet.encoding_of(bom + text.encode("ascii", "replace")))

    def rescue(self, text: str) -> str:
        """Writes the text to a new temporary file, and returns its path."""
        with tempfile.NamedTemporaryFile(prefix="unsaved-", suffix=".py", delete=False) as file:
            file.write(text.encode(errors="backslashreplace"))
        return file.name

    def save(self, text: str, path: Path) -> None:
        """Writes the text atomically, and from then on is that file."""
        try:
            data = self._encode(text)
        except UnicodeEncodeError as error:
            raise FileError(
                f"{path} is in {error.encoding}, which has no {error.object[error.start]!r}. "
                "Remove that, or change the coding line to utf-8."
            ) from None
        except (SyntaxError, LookupError) as error:
            raise FileError(f"Cannot save {path}: {error}. Correct its coding line.") from None
        write_atomically(path, data)
        self.text, self._data, self.file, self.name = text, data, path, str(path)
