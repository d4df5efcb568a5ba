"""The speed benchmarks, a file for each subject. Each has `jobs(bench)`, which yields `Job`s."""
