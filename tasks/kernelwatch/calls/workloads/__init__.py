"""Sets of a user's own calls: folders, lists of shapes, and their copies in the store."""
