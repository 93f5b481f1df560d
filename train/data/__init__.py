"""Photos, masks, captions and the batches made from them."""
