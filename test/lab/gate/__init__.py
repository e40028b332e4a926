"""The speed gate: every figure of the README, as a ratio to stock, against its limit."""
