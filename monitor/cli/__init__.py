"""The monitor's commands, which join `dispatcher` through entry points."""
