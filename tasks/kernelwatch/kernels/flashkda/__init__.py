"""FlashKDA: the forward pass of Kimi Delta Attention."""
