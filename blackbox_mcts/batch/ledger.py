"""What a batch has spent, over all its runs."""

import json
from pathlib import Path

from blackbox_mcts.billing.budget import Bill, Budget
from blackbox_mcts.errors import BlackboxError, CapReachedError

_RECORD_BYTES = 512


class Ledger:
    """A request's worst case is written before it is sent, so that a kill can never hide a cost."""

    def __init__(self, file: Path, cap: Budget) -> None:
        self._cap = cap
        self._spent = spent_in(file)
        file.touch()
        self._file = file.open("r+b", buffering=0)

    def spent(self) -> Bill:
        return self._spent

    def hold(self, most: Bill) -> None:
        if not self._cap.covers(self._spent + most):
            raise CapReachedError
        self._write(self._spent + most)

    def release(self, unused: Bill) -> None:
        self._write(self._spent - unused)

    def close(self) -> None:
        self._file.close()

    def _write(self, spent: Bill) -> None:
        """One small write in place, which a kill cannot cut in two."""
        self._file.seek(0)
        self._file.write(json.dumps(vars(spent)).encode().ljust(_RECORD_BYTES))
        self._spent = spent


def spent_in(file: Path) -> Bill:
    try:
        return Bill(**json.loads((file.read_bytes() if file.exists() else b"") or b"{}"))
    except (ValueError, TypeError):
        raise BlackboxError(f"{file} is damaged; delete it to go on, with the spending counted from zero.") from None
