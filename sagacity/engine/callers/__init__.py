"""What a caller gets back: futures, receipts and errors."""
