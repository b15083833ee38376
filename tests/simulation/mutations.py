"""Shows that the simulator notices the loss of each safety rule.

    python -m tests.simulation.mutations [RULE...]

For each rule, this breaks it in a temporary copy of the source and runs seeds until one fails.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path


def folder_of(package):
    """In the checkout, or where the package is installed."""
    return Path(find_spec(package).origin).parent


PACKAGES = ("slotwise", "tests")

PRIMARY = "node/replication/primary.py"
ROLES = "node/replication/replication.py"
FEED = "node/replication/feed.py"
GATE = "node/replication/gate.py"
COMPARISON = "node/replication/comparison.py"
CHANGES = "cluster/changes.py"
PARTICIPANT = "node/txn/participant.py"
DECISIONS = "node/txn/decisions.py"
PIPELINE = "proxy/pipeline.py"
UPSTREAM = "proxy/stream.py"
CLIENT = "node/proxied/client.py"
STREAMS = "node/proxied/service.py"
ONE_SHOTS = "node/txn/one_shots.py"

# The edits that remove each rule: a file, a text that occurs once in it, and its replacement.
RULES = {
    "commit-on-every-in-sync-copy": [(PRIMARY, "min(commit, feed.settled)", "commit")],
    "commit-on-the-local-disk": [
        (PRIMARY, "lease_until = self._writer.settled,", "lease_until = self._writer.end,")
    ],
    "acknowledge-after-sync": [
        (FEED, "ack.logged, ack.durable, ack", "ack.logged, ack.logged, ack")
    ],
    "reads-wait-for-commit": [
        (GATE, "= writer.applied, self", "= writer.applied * bool(effects), self"),
        (
            GATE,
            "if self.held or not self._may_show(offset, now):",
            "if not effects and now < self._lease_until:\n            return 0\n        if True:",
        ),
    ],
    "replica-reads-wait-for-commit": [
        (GATE, "= writer.applied, self", "= writer.applied * writer.engine.space.is_primary, self")
    ],
    "new-term-at-restart": [(CHANGES, "replace(shard, term=shard.term + 1), f", "shard, f")],
    "no-role-from-an-old-map": [
        ("node/clustering/environment.py", "if self.control.is_current:", "if True:")
    ],
    "term-commits-first": [
        (
            PRIMARY,
            "self._term_start = self._writer.lead(mark_of(self.shard))",
            "self._term_start = self._gate.commit = self._writer.lead(mark_of(self.shard))",
        )
    ],
    "match-logs-by-term": [
        (
            PRIMARY,
            "common_end(open_log.history, hello.history)",
            "min(open_log.end, hello.history[-1][1])",
        )
    ],
    "rebuild-after-cutting-back": [("node/storage/recovery.py", "engine.space.flush()", "pass")],
    "wait-until-dropped": [
        (
            PRIMARY,
            "if feed.node in in_sync or feed",
            "if (feed.node in in_sync and not (self.is_proposing and feed.silence > 4)) or feed",
        )
    ],
    "wait-while-adding": [(PRIMARY, " or feed is self._joining]", "]")],
    "add-only-when-caught-up": [(PRIMARY, " and self._joining.settled >= self._gate.commit:", ":")],
    "compare-and-set": [
        (
            "cluster/proposals.py",
            "if not change.is_settled(cluster):",
            "if hasattr(change, 'version') or not change.is_settled(cluster):",
        )
    ],
    "promote-only-in-sync": [
        (
            "cluster/reconciler.py",
            "for node in shard.in_sync if not",
            "for node in shard.replicas if not",
        ),
        (CHANGES, "elif self.node not in shard.in_sync:", "elif False:"),
    ],
    "old-primary-stays-in-sync": [
        (
            CHANGES,
            "shard.in_sync), self.outcome",
            "without(shard.in_sync, shard.primary)), self.outcome",
        )
    ],
    "refuse-the-old-primary": [
        (ROLES, "        role.end()\n", "        isinstance(role, Replica) or role.end()\n")
    ],
    "abandon-when-deposed": [(ROLES, "engine.outbox.abandon()", "engine.outbox.release(2**62)")],
    "reads-need-a-lease": [(GATE, " and time < self._lease_until", "")],
    "lease-runs-from-the-send": [
        (FEED, "ack.stamp + LEASE", "self._context.scheduler.now() + LEASE")
    ],
    "wait-out-the-lease": [
        (PRIMARY, "if context.scheduler.now() < context.promised_until:", "if False:")
    ],
    "a-restart-keeps-the-promise": [
        ("node/replication/context.py", "now.\n        self.promise()", "now.")
    ],
    "snapshot-only-what-is-committed": [
        (GATE, "        return self.commit\n", "        return self.writer.end\n"),
        (
            "node/storage/snapshot_file.py",
            "engine.outbox.after_commit(self._committed)",
            "self._is_committed = True",
        ),
    ],
    "recovery-syncs-what-it-read": [
        ("node/storage/log.py", "self.durable = scan.synced", "self.durable = scan.end")
    ],
    "rewrite-after-a-failed-sync": [
        (
            "node/storage/log.py",
            "self._must_rewrite = self._has_new_names = True",
            "self._has_new_names = True",
        )
    ],
    "a-lost-log-is-a-new-node": [
        ("node/clustering/state_file.py", " and self._has_lost_log():", " and False:"),
        # This rule alone would refuse the empty log too.
        (COMPARISON, "if positions[latest] < shard.committed:", "if False:"),
    ],
    "remember-the-committed-position": [
        (COMPARISON, "if positions[latest] < shard.committed:", "if False:")
    ],
    "a-restart-compares-logs": [(ROLES, "earlier is None or earlier.boot == 0", "True")],
    "the-later-log-wins": [(PRIMARY, "if verdict.successor:", "if False:")],
    "compare-with-every-in-sync-copy": [(COMPARISON, "member.id in shard.in_sync or ", "")],
    "drop-nobody-while-comparing": [(PRIMARY, "        if is_sound:", "        if is_loaded:")],
    "verified-only-when-caught-up": [
        ("node/replication/replica.py", "writer.log.term == mark_of(self.shard)", "True")
    ],
    "a-later-log-wins-from-out-of-sync": [(COMPARISON, "else hello.durable", "else 0")],
    "moves-send-the-tail": [("node/migration/source.py", "self._tail.note(effects)", "pass")],
    "moves-pause-the-slots": [("node/migration/fence.py", "client.id <= 0 or", "True or")],
    "moves-wait-for-locks": [
        ("node/migration/source.py", "while not self._pause.is_drained:", "while False:"),
        ("node/migration/fence.py", "begin(each_slot(slots),", "begin((),"),
    ],
    "txn-locks-are-exclusive": [
        ("node/txn/locks.py", "if not self._may_take(held, wanted):", "if False:")
    ],
    "txn-commands-wait-for-locks": [
        ("node/txn/supervisor.py", "if not self._space.is_locked(key) and (", "if (")
    ],
    "txn-requests-wait-for-refused-keys": [
        ("node/txn/attempt.py", "branch.held.difference_update(result.refused)", "pass"),
        ("node/txn/participant.py", "if key not in unavailable]", "]"),
        ("node/txn/attempt.py", "self.refused.update(result.refused)", "pass"),
    ],
    "txn-copies-go-back-before-other-steps": [
        ("node/txn/branch_handle.py", "self._copies.give_back(key)", "pass")
    ],
    "txn-vote-after-commit": [
        (
            PARTICIPANT,
            "self._engine.outbox.after_commit(partial(self._send_vote, peer, result))",
            "self._send_vote(peer, result)",
        )
    ],
    "txn-prepared-outlives-the-link": [
        (PARTICIPANT, "if branch.peer is peer and branch.is_prepared:", "if False:")
    ],
    "txn-prepared-outlives-the-primary": [
        ("node/txn/service.py", "self.participant.restore_prepared()", "pass")
    ],
    "txn-log-the-decision": [(DECISIONS, "self._context.records.decide(name, shards)", "pass")],
    "txn-announce-after-commit": [
        (
            DECISIONS,
            "self._outbox.after_commit(partial(self._announce, [name]))",
            "self._announce([name])",
        )
    ],
    "proxy-writes-wait-for-resume": [(UPSTREAM, "if sent.writes and len(", "if False and len(")],
    "proxy-replies-are-kept": [(CLIENT, "= len(self._replies), self._reply_bytes", "= 0, 0")],
    "proxy-kept-replies-have-no-gap": [
        (CLIENT, "        if standing == MORE:\n", "        if False:\n")
    ],
    "proxy-resume-ends-the-old-stream": [(STREAMS, "earlier.connection.kill()", "pass")],
    "proxy-acknowledges-only-what-it-has": [
        ("node/txn/records.py", "kept.trim(kept.acknowledged)", "kept.trim(kept.last)")
    ],
    "proxy-waits-between-shards": [
        (PIPELINE, "(not pool.keeps_order and stays_on", "(True and stays_on")
    ],
    "proxy-kept-messages-go-out-again": [(STREAMS, "self._relay.publish_again(payloads)", "pass")],
    "proxy-kept-messages-go-first": [(STREAMS, "self._is_republishing = True", "pass")],
    "proxy-kept-messages-are-forgotten": [(STREAMS, "self._forget_messages()", "pass")],
    "proxy-resumes-after-its-positions": [
        (
            "proxy/subscriptions.py",
            " and advance(positions, message.origin, message.number):",
            ":",
        )
    ],
    "proxy-empties-caches-after-a-break": [
        (
            "proxy/tracking.py",
            "self._silent.discard(stream)\n            self.invalidate_everything()",
            "self._silent.discard(stream)",
        )
    ],
    "proxy-takes-one-step-at-a-time": [
        (
            PIPELINE,
            "pool.owners[request.slot] is not stream or would_be_split(request, pool)\n"
            "            ):\n                break",
            "pool.owners[request.slot] is not stream\n            ):\n                continue",
        )
    ],
    "proxy-validates-reads": [(CLIENT, "if self._mark != 0 and command is not None:", "if False:")],
    "proxy-unlocking-counts-as-a-change": [
        ("node/txn/locks.py", "listener.keys_unlocked(held.keys, held.everything)", "pass")
    ],
    "proxy-exec-needs-its-watch": [
        ("proxy/commands/transactions.py", "    request.pinned = session.watching\n", "")
    ],
    "proxy-retries-only-a-final-abort": [
        (
            "proxy/one_shots.py",
            "if not all(each.is_sent for each in one_shot.in_order):",
            "if True:",
        )
    ],
    "proxy-votes-after-commit": [
        (
            "node/proxied/slices.py",
            "stream.tell_once_committed(Vote(item.number, replies, is_awaited))",
            "stream.tell_now([Vote(item.number, replies, is_awaited)])",
        )
    ],
    "proxy-fenced-slices-refuse-aborts": [(ONE_SHOTS, "records.fence(name)", "pass")],
    "proxy-refused-slices-never-run": [(ONE_SHOTS, "records.refuse(proxy, number)", "pass")],
    "proxy-commits-are-remembered": [
        (ONE_SHOTS, "self._decisions.remember(name, ended.others)", "pass")
    ],
}
STORY_SEEDS = "0:500:5"
# By a rule's first word. No story has slot moves, transactions or a proxy.
SEEDS = {"moves": "3:2000:20", "txn": "1:4000:10", "proxy": "4:4000:10"}
PROXY_STORY_SEEDS = "9:4000:40"
PROXY_STORY_RULES = {
    f"proxy-{rule}"
    for rule in (
        *("kept-replies-have-no-gap", "resume-ends-the-old-stream", "votes-after-commit"),
        *("unlocking-counts-as-a-change", "validates-reads", "retries-only-a-final-abort"),
        *("fenced-slices-refuse-aborts", "refused-slices-never-run", "commits-are-remembered"),
        *("kept-messages-go-out-again", "kept-messages-go-first", "kept-messages-are-forgotten"),
    )
}


def mutated_sources(rule):
    sources = {}
    for path, old, new in RULES[rule]:
        source = sources.get(path) or (folder_of("slotwise") / path).read_text()
        assert source.count(old) == 1, f"{rule}: {path} must hold {old!r} exactly once"
        sources[path] = source.replace(old, new)
    return sources


def first_failure(rule, seeds=None):
    """What the simulator says of the first seed that fails without the rule, if any does. The
    copy leaves out compiled modules, so that the edited source is what runs."""
    usual = SEEDS.get(rule.partition("-")[0], STORY_SEEDS)
    seeds = seeds or (PROXY_STORY_SEEDS if rule in PROXY_STORY_RULES else usual)
    with tempfile.TemporaryDirectory() as scratch:
        for package in PACKAGES:
            shutil.copytree(
                folder_of(package), Path(scratch, package), ignore=shutil.ignore_patterns("*.so")
            )
        for path, source in mutated_sources(rule).items():
            Path(scratch, "slotwise", path).write_text(source)
        command = [sys.executable, "-m", "tests.simulation", seeds, "--stop-after", "1"]
        result = subprocess.run(command, cwd=scratch, stdout=subprocess.PIPE, text=True)
    return next((line for line in result.stdout.splitlines() if line.startswith("seed ")), None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rules", nargs="*", default=list(RULES), metavar="RULE")
    parser.add_argument("--seeds", help="by default, those that exercise the rule")
    options = parser.parse_args()
    unnoticed = 0
    for rule in options.rules:
        failure = first_failure(rule, options.seeds)
        unnoticed += failure is None
        print(f"{rule:40}{(failure or 'NOT NOTICED')[:110]}", flush=True)
    return int(unnoticed > 0)


if __name__ == "__main__":
    sys.exit(main())
