title: Whoami Run By A Web Server
id: 5b0f3c9e-7d1a-4c58-9a36-2e8f41c7d6b0
description: A web server that asks who it is has usually been given a web shell.
logsource:
    product: windows
    category: process_creation
detection:
    selection:
        Image|endswith: '\whoami.exe'
        ParentImage|endswith:
            - '\w3wp.exe'
            - '\httpd.exe'
    condition: selection
level: high
tags:
    - attack.t1033
