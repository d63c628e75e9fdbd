"""The data directory: the record database, images, the archive and backups."""
