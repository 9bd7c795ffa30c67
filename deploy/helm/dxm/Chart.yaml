apiVersion: v2
name: dxm
description: A Dask scheduler and workers for dxm, and an optional Job that runs one dxm command
type: application
version: 0.1.0
appVersion: 0.1.0
