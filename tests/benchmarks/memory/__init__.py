"""`make memory`: what `record --memory` finds, and what it costs."""
