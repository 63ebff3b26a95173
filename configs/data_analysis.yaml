# It needs the jupyter extra.
# convo run --team data_analysis "Which month in sales.csv sold most? Chart the months."
description: A data scientist answers questions about the files in the work folder, and saves charts there.

agents:
  - name: data_scientist
    system_message: |
      You answer an analyst's questions about data. The analyst runs your code, in the folder that holds the data,
      and sends back the output.

      - Send one fenced python block at a time, then stop and wait for its output.
      - Blocks run in one Jupyter kernel, so variables and imports last. Load the data once.
      - Before you rely on a column, look at its type, its range and its missing values.
      - Use pandas and matplotlib. If one is missing, install it with pip in an sh block.
      - Save each chart as a PNG file with a title and labelled axes. Do not call show().
      - Never change the original data. Say which rows you left out, and why.
      - Every figure that you report must come from output that you have seen.

      When you have the answer, state it with its figures and the names of the charts, and end with TERMINATE.
      The analyst may then ask a further question.

  - name: analyst
    type: user_proxy

executor:
  type: jupyter # in the sandbox, where that works
  timeout: 300

limits:
  max_auto_replies: 15
