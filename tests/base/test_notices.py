from pylucas.base.notices import Notices


def test_only_a_sentence_that_follows_itself_is_left_out():
    infos, warnings = [], []
    notices = Notices(infos.append, warnings.append).without_repeats()
    for say, text in [(notices.warn, "a"), (notices.warn, "a"), (notices.info, "b"), (notices.warn, "a")]:
        say(text)
    assert (infos, warnings) == (["b"], ["a", "a"])
