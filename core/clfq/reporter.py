"""How the library tells its caller what it is doing."""


class Reporter:
    """Says nothing. Subclass it and pass it to `Client` to show notes and progress."""

    def note(self, text: str) -> None:
        """Something that the user should read."""

    def warn(self, text: str) -> None:
        """Something that may be worth stopping the job for."""
        self.note(f"Warning: {text}")

    def progress(self, label: str, done: int, total: int, unit: str, detail: str = "") -> None:
        """How far the activity `label` has come; `total` is 0 when it is not known."""
