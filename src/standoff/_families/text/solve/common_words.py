"""Everyday English, for a search that has no text with another label to take words from."""

COMMON_WORDS = """
the i to and it is that you of in a for on but me my not have with so was this be we if at do can
he she they what when there just ok thanks sorry later home lunch dinner meeting today tomorrow
tonight morning night think know said wrote going come got get like good well really still then
work working office project report notes agenda schedule team class school mum dad love lol yeah
hey hi maybe probably actually anyway anything something nothing because though about after before
around back been being did does doing done had has him her his how why where which who would could
should will am are were went say says see seen sleep eat leave ask told tell wait feel thought
problem question answer issue bug patch file files list code server version error user users
message date subject re url group news article people thing things way day week year time little
much many other some same also too very quite rather already again never always often seems sure
regards cheers best dear attached please call free win won prize cash claim urgent offer click
money guaranteed reply text txt stop mobile service customer account order buy price credit
remove unsubscribe business income investment million dollars now your our new special limited
great bad awful boring excellent terrible wonderful worst happy sad nice poor amazing hate no yes
""".split()  # noqa: SIM905
