# This folder is every member's configuration. A file that is left out takes its default.
# With two lanes of each kind, both controllers and both executors have work.
lanes: {ledger: 2, run: 2}
