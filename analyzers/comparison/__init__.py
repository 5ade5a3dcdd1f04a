"""What changed between two recordings, or two results of `bench`. docs/diff.md has the rules."""
