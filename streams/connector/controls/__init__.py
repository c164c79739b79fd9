"""Writes holds, bumps and maintenance windows as the caller, so that the cluster's RBAC decides who may."""
