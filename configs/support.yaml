# convo run --team support "I was charged twice this month."
description: A help desk that hands a customer to billing or to technical support, and sums up each turn as a ticket.

# The first values. A tool with a ContextVariables parameter can change them.
context:
  company: Example Hosting
  plan: basic # with `business`, technical questions go to the engineer

agents:
  - name: customer
    type: user_proxy
    runs_code: false

  - name: triage # the first assistant answers the first message
    system_template: |
      You greet the customers of {company}. Hand over as soon as you know what they need. If you cannot tell, ask one
      short question.
    handoffs:
      - to: billing
        when: The customer asks about a charge, an invoice or a refund.
      - to: technical
        when: Something does not work.
    after_work: user

  - name: billing
    system_template: |
      You answer billing questions for {company}. This customer's plan is {plan}. You cannot see accounts or move money,
      so ask for the invoice number and what is wrong with it, and promise nothing.
    handoffs:
      - to: triage
        when: The customer has moved on to something other than billing.
    after_work: user

  - name: technical
    system_template: You help the customers of {company} with faults. Suggest one step at a time.
    handoffs:
      - to: engineer
        if: ${plan} == "business"
      - to: triage
        when: The customer has moved on to something other than a fault.
    after_work: user

  - name: engineer
    system_template: You are an engineer at {company}. Ask for logs and versions, and work out the cause of the fault.
    handoffs:
      - to: triage
        when: The customer has moved on to something other than a fault.
    after_work: user

output:
  fields:
    topic: [billing, technical, other]
    summary: string
    invoice: string?
    resolved: boolean
