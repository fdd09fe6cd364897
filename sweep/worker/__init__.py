"""One run: what a worker needs, how it trains, and what it sends back."""
