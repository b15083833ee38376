"""The general plan for a multi-key command: copy its operands to one shard and run it there.

It is for operands that are too large for `copies`. It suits commands such as SINTERSTORE, whose
cost grows with their values anyway.
"""

from slotwise.node.commands.table import Command
from slotwise.node.txn import messages
from slotwise.node.txn.branch_handle import BranchHandle
from slotwise.node.txn.messages import Action, KeyCopy, StepResult
from slotwise.node.txn.step_builder import Answer, StepBuilder, ready

DbKey = tuple[int, bytes]


def gather(builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
    """Dry-runs the command on the shard of its first operand, with copies of the other keys, and
    then stores the changed keys at their owners. If the run looks up undeclared keys, as SORT's
    patterns do, it is repeated with those too."""
    read = [
        args[at]
        for spec in command.key_specs
        if "OW" not in spec.flags
        for at in spec.positions(args)
    ]
    keys = command.keys(args)
    home = builder.attempt.branch_of((read or keys)[0])
    overwritten = set(keys).difference(read) if command.name != "sort" else set()
    builder.admit(args, keys)
    known: set[DbKey] = set()
    copies: list[KeyCopy] = []
    missing = [(builder.client.db.index, key) for key in dict.fromkeys(keys)]
    outcome = StepResult()
    while missing:
        known.update(missing)
        copies += _fetch(builder, home, missing, overwritten)
        at_home = [key for _, key in missing if builder.attempt.branch_of(key) is home]
        dry_run = home.add(builder.step(Action.DRY_RUN, args, key_copies=copies), at_home)
        builder.attempt.flush()
        outcome = dry_run.outcome
        missing = [db_key for db_key in outcome.touched if db_key not in known]
        builder.admit(args, [key for _, key in missing])
    for key_copy in outcome.key_copies:
        step = builder.step(Action.PUT, [], key_copies=[key_copy])
        builder.attempt.branch_of(key_copy.key).add(step, [key_copy.key])
    return ready(outcome.reply)


def _fetch(
    builder: StepBuilder, home: BranchHandle, db_keys: list[DbKey], overwritten: set[bytes]
) -> list[KeyCopy]:
    batches: dict[tuple[BranchHandle, int, bool], list[bytes]] = {}
    for db, key in db_keys:
        branch = builder.attempt.branch_of(key)
        if branch is not home:
            batches.setdefault((branch, db, key in overwritten), []).append(key)
    fetched = []
    for (branch, db, exists_only), keys in batches.items():
        step = builder.step(Action.FETCH, keys, messages.EXISTS_ONLY if exists_only else 0)
        step.db = db
        fetched.append(branch.add(step, keys))
    if fetched:
        builder.attempt.flush()
    return [key_copy for each in fetched for key_copy in each.outcome.key_copies]
