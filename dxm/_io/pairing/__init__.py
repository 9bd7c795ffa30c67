"""From a plan to paired rows: which way round each variable is, and which rows belong together."""
