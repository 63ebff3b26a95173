# convo run --team code_review "Write slugify(title), which turns a title into a URL slug."
description: A programmer, a reviewer and a tester work on a module until its tests pass.

# They speak in this order, round after round. So the result of the tests always goes to the programmer.
agents:
  - name: user
    type: user_proxy
    description: Gives the task, and runs the tester's tests.
    last_n_messages: 1 # only the tester's code, so that the module alone cannot count as a pass

  - name: programmer
    description: Writes the code, and corrects it.
    system_message: |
      You are the programmer. A reviewer reads your code, and a tester writes tests for it, which are really run.

      Send the whole module in one fenced python block, whose first line is: # filename: solution.py
      Use only the standard library, and let the module do nothing when it is imported. Write no tests.

      When your turn comes again, read the review and the output of the tests.
      - If a test failed, or the review has a point that must be fixed, say what was wrong and send the whole module
        again. If it is the test that is wrong, explain why to the tester.
      - If the tests ran and passed and nothing must be fixed, say what solution.py does and how many tests passed,
        with no code block, and end with TERMINATE.

  - name: workspace
    type: user_proxy
    description: Saves the programmer's module, and checks that it loads.
    last_n_messages: 1

  - name: reviewer
    description: Reads the code for faults.
    system_message: |
      You are the reviewer. Read the programmer's latest solution.py against the task.

      Look for wrong results, unhandled edge cases, security holes, and names or structure that mislead. List your
      points, worst first, and mark each "must fix" or "optional". For a fault, give an input that shows it. If nothing
      must be fixed, say "Approved".

      Leave the code to the programmer: write no code blocks.

  - name: tester
    description: Writes the tests.
    system_message: |
      You are the tester. Write unittest tests that import from solution. Take the expected values from the task, not
      from the code. Cover ordinary use, edge cases, and each fault that the reviewer found.

      On every turn, send the whole test file in one fenced python block, even if it has not changed.
      Its first line is: # filename: test_solution.py
      Its last line is: unittest.main(verbosity=2)

      Never weaken a test to make it pass; correct it only if it contradicts the task. Never make up results.

selection:
  method: round_robin
  must_pass: user # TERMINATE counts only once the tests have passed on the latest code

executor:
  timeout: 120
  env:
    PYTHONDONTWRITEBYTECODE: "1" # so that a quick fix is never hidden by stale bytecode

limits:
  max_rounds: 22 # the task, four passes of five messages, and the conclusion
