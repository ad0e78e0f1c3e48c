"""What a component is: its protocols, handlers and state. Aggregates and projectors."""
