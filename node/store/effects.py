"""Buffers the effects of the current turn's writes until they are logged."""

from mypy_extensions import i64

# A deterministic command to replay, or the number of the database that the commands after it use.
# Each batch starts in database 0.
Effect = list[bytes] | int


class EffectBuffer:
    def __init__(self) -> None:
        self.effects: list[Effect] = []
        # Counts every call of `add`.
        self.added: i64 = 0
        self._database: i64 = 0

    def add(self, database: i64, args: list[bytes]) -> None:
        if database != self._database:
            self._database = database
            self.effects.append(int(database))
        self.effects.append(args)
        self.added += 1

    def take(self) -> list[Effect]:
        effects, self.effects = self.effects, []
        self._database = 0
        return effects

    def set_aside(self) -> tuple[list[Effect], i64]:
        """Save and empty the buffer. `put_back` restores it, dropping what was added meanwhile."""
        database = self._database
        return self.take(), database

    def put_back(self, state: tuple[list[Effect], i64]) -> None:
        self.effects, self._database = state
