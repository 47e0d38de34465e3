"""The benchmarks, in the order of the report."""

from workloads import builds, files, interactive, servers, tpcc

WORKLOADS = {
    workload.name: workload
    for workload in [
        files.POSTMARK,
        files.SQLITE,
        tpcc.TPCC,
        builds.HTTPD,
        builds.GIT,
        files.FIO,
        interactive.CHATTY,
        interactive.KEYSTROKE,
        servers.APPEND,
        servers.APACHE,
        interactive.CALLS,
    ]
}
