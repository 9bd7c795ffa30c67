apiVersion: v2
name: dxm
description: A Dask scheduler and workers for dxm, and an optional Job that runs one dxm command
type: application
version: 0.3.0
appVersion: 0.3.0
