"""What the commands do: each workflow runs programs and leaves a result."""
