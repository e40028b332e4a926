# These download and build their clients, so they run only when they are named.
collect_ignore_glob = ["test_*.py"]
