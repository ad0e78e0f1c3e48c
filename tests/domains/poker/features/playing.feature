Feature: Playing a hand
  A table starts a hand, a saga has it dealt, and a process manager keeps it moving.

  Scenario: The deal names the table that started the hand
    When the saga hears that main started the hand main-7
    Then it tells main-7 to deal for main

  Scenario: A table takes its chips back when the deal is refused
    Given main's history has a hand started
    When it hears that the deal was refused
    Then its players have their stacks again

  Scenario: The flop follows the first round of betting
    Given a table with 2 seats
    And ann and ben are seated with 100 chips each
    When a hand starts
    And ann checks or calls
    And ben checks or calls
    Then the board has 3 cards
    And it is the turn of ben

  Scenario: A player who runs out of time is folded, even across a crash
    Given a table with 2 seats
    And ann and ben are seated with 100 chips each
    When a hand starts
    And 29 seconds pass
    And the process crashes
    Then it is the turn of ann
    When 1 seconds pass
    Then the table holds 99 chips for ann
    And the table holds 101 chips for ben

  Scenario: Each turn has its own time
    Given a table with 2 seats
    And ann and ben are seated with 100 chips each
    When a hand starts
    And 29 seconds pass
    And ann checks or calls
    And 29 seconds pass
    Then it is the turn of ben

  Scenario: Nobody loses a pot by being slow to show
    Given a table with 2 seats
    And ann and ben are seated with 100 chips each
    When a hand starts
    And ann raises to 100
    And ben checks or calls
    And 30 seconds pass
    Then the table holds 200 chips for ben

  Scenario: The button moves on
    Given a table with 2 seats
    And ann and ben are seated with 100 chips each
    When a hand starts
    And ann folds
    And a hand starts
    Then it is the turn of ben
