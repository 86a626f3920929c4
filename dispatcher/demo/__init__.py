"""`dispatcher demo`: a real stack in a scratch folder, with real faults and a real tally."""
