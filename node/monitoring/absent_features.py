"""INFO's fields about parts of Redis that do not exist here, which tools read by name.

Each is true: there are no forks, no defragmenter, no I/O threads and no backlog in memory, and
a load skips no expired key.
"""

_ALWAYS_ZERO = {
    "server": "redis_git_dirty io_threads_active",
    "memory": "mem_replication_backlog active_defrag_running",
    "persistence": """
        current_cow_peak current_cow_size current_cow_size_age rdb_last_cow_size aof_last_cow_size
        module_fork_in_progress module_fork_last_cow_size rdb_last_load_keys_expired
    """,
    "stats": """
        latest_fork_usec total_forks slave_expires_tracked_keys active_defrag_hits
        active_defrag_misses active_defrag_key_hits active_defrag_key_misses
        total_active_defrag_time current_active_defrag_time io_threaded_reads_processed
        io_threaded_writes_processed acl_access_denied_tls_cert
    """,
    "replication": """
        repl_backlog_active repl_backlog_size repl_backlog_first_byte_offset repl_backlog_histlen
    """,
}

ABSENT_FEATURES: dict[str, dict[str, object]] = {
    section: dict.fromkeys(names.split(), 0) for section, names in _ALWAYS_ZERO.items()
}
# As Redis says when it was not built from its repository.
ABSENT_FEATURES["server"]["redis_git_sha1"] = "00000000"
