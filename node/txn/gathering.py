"""Commands whose cost grows with their values anyway: their operands are brought together."""

from slotwise.node.commands.table import Command
from slotwise.node.txn import messages
from slotwise.node.txn.attempt import Share
from slotwise.node.txn.messages import Action, KeyCopy, Outcome
from slotwise.node.txn.scope import Answer, Scope, ready

Place = tuple[int, bytes]


def gather(scope: Scope, command: Command, args: list[bytes]) -> Answer:
    """Tries the command on the shard of its first operand, with copies of the other keys. A try
    that looks up keys which nobody named, as SORT's patterns do, is repeated with those too."""
    read = [
        args[at]
        for spec in command.key_specs
        if "OW" not in spec.flags
        for at in spec.positions(args)
    ]
    keys = command.keys(args)
    home = scope.attempt.share_of((read or keys)[0])
    overwritten = set(keys).difference(read) if command.name != "sort" else set()
    scope.admit(args, keys)
    known: set[Place] = set()
    guests: list[KeyCopy] = []
    missing = [(scope.client.db.index, key) for key in dict.fromkeys(keys)]
    outcome = Outcome()
    while missing:
        known.update(missing)
        guests += _fetch(scope, home, missing, overwritten)
        at_home = [key for _, key in missing if scope.attempt.share_of(key) is home]
        tried = home.add(scope.step(Action.TRY, args, key_copies=guests), at_home)
        scope.attempt.flush()
        outcome = tried.outcome
        missing = [place for place in outcome.touched if place not in known]
        scope.admit(args, [key for _, key in missing])
    for key_copy in outcome.key_copies:
        step = scope.step(Action.PUT, [], key_copies=[key_copy])
        scope.attempt.share_of(key_copy.key).add(step, [key_copy.key])
    return ready(outcome.reply)


def _fetch(scope: Scope, home: Share, places: list[Place], outlined: set[bytes]) -> list[KeyCopy]:
    batches: dict[tuple[Share, int, bool], list[bytes]] = {}
    for db, key in places:
        share = scope.attempt.share_of(key)
        if share is not home:
            batches.setdefault((share, db, key in outlined), []).append(key)
    fetched = []
    for (share, db, is_outline), keys in batches.items():
        step = scope.step(Action.FETCH, keys, messages.OUTLINE if is_outline else 0)
        step.db = db
        fetched.append(share.add(step, keys))
    if fetched:
        scope.attempt.flush()
    return [key_copy for each in fetched for key_copy in each.outcome.key_copies]
