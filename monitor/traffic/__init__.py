"""What clients ask of Redis, from its MONITOR output: repeated reads, rebuilds and hot prefixes."""
