"""Stand-ins for a mail service and a payment gateway.

Like the real ones, they act once for each idempotency key: it names the file that they write.
"""

from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path


def _record(folder: Path, key: str, text: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / sha256(key.encode()).hexdigest()).write_text(f"{text}\n", encoding="utf-8")


@dataclass
class Mailer:
    folder: Path

    def send(self, customer: str, text: str, *, key: str) -> None:
        _record(self.folder, key, f"To {customer}. {text}")


@dataclass
class Gateway:
    folder: Path

    def refund(self, payment: str, *, key: str) -> None:
        _record(self.folder, key, f"Refunded {payment}")
