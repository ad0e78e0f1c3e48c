Feature: Buying in and cashing out
  A player's chips are reserved first, and a saga then asks the table for a seat.

  Scenario: Reserved funds become a request for a seat
    When the saga hears that ann reserved 100 chips for main
    Then it asks main to seat ann with 100 chips

  Scenario: A player compensates for a refused seat
    Given ann's history has 100 chips reserved for main and 50 for side
    When she hears that main refused her
    Then only the 100 chips for main are released

  Scenario: A player takes a seat
    Given a table with 2 seats
    When ann buys in for 100 of 500 chips
    Then the table holds 100 chips for ann
    And ann has 400 chips available and 100 reserved

  Scenario: A full table turns a player away
    Given a table with 2 seats
    And ann and ben are seated with 100 chips each
    When cy buys in for 100 of 500 chips
    Then cy has 500 chips available and 0 reserved
    And the visit of cy reads FundsDeposited, FundsReserved, RejectionNotification, FundsReleased

  Scenario: Winnings go home with the player
    Given a table with 2 seats
    And ann and ben are seated with 100 chips each
    When a hand starts
    And ann folds
    And ben leaves
    Then ben has 101 chips available and 0 reserved
