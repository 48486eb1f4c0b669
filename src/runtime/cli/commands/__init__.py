"""The commands of `bricks`. What draws on a screen is imported inside them, so that `--help` and `runs` start fast."""
