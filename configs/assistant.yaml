# convo run --team assistant "What is 2 to the power of 100?"
description: An assistant writes code, and a user proxy runs it. This is the team that `convo run` has by default.

agents:
  - name: assistant
  - name: user
    type: user_proxy

executor:
  work_dir: coding

limits:
  max_auto_replies: 10
