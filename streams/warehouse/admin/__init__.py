"""Migrations, retention and backups."""
