"""The `drem` command. Heavy libraries are imported only after the arguments and the config are found good."""
