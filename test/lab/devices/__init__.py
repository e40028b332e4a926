"""The scenarios of devices that catch up, which a TOML file cannot describe."""
