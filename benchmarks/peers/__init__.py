"""The same workloads on this project, four peers and a bare loop. See docs/performance.md."""
